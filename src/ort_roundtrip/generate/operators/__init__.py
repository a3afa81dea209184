"""Models of one operator, made from the schemas and the tables in models/, for values and costs."""
