"""The one objective that every agent minimises, and the parts that it is made of."""
