"""Networks, genomes and the controller file."""
