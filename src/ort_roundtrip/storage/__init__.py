"""Read, write and audit where a model keeps its tensors. No ORT here."""
