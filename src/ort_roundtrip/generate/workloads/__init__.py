"""The models that the sweep measures, made from the schemas, the patterns and models/costs."""
