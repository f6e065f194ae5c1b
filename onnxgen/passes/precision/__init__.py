"""Changes the type of the arithmetic: to fp32 or to fp16."""
