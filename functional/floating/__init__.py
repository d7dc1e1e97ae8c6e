"""The two floating IP plugins, on a stack that has every service plugin of ours."""
