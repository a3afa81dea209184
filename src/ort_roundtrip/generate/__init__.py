"""From a recipe to a valid model and its inputs."""
