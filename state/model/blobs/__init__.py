"""The stages that a blob goes through, its name, and the rules that move it from one stage to the next."""
