"""Port pools: each pod is handed a Neutron port that was made before it was needed."""
