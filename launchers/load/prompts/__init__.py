"""What is sent: random prompts of exact length, a file of prompts, and images."""
