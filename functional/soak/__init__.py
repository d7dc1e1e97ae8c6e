"""Random API changes and injected faults, under steady traffic."""
