"""The same work through each of Tilewright's interfaces."""
