"""Find replies in whatever people saved or pasted, and turn each into the body that its API would have sent."""
