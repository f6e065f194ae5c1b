"""How each target spells fused operators, and what else it needs."""
