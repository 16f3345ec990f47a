"""Help with writing a contract: drafting one, finding its flaws, and testing its rules by mutation."""
