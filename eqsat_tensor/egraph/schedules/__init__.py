"""The schedules of structured ops as e-nodes: loops whose bodies are closed terms, and the rules that make them."""
