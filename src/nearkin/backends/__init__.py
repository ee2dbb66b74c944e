"""The search algorithms. They differ in speed, never in their results."""
