"""The intermediate representation: index and scalar expressions, and a graph of tensors."""
