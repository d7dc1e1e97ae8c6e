"""Router ports and gateway bridges in OVSDB."""
