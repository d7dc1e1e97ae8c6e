"""Router ports in Open vSwitch."""
