"""The graph IR: values, nodes, element types and symbolic sizes."""
