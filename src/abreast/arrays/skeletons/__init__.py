"""The skeletons, which take a user's function, and the launches that carry each of them out."""
