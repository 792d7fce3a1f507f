"""Port pools: each pod gets a Neutron port that was created in advance."""
