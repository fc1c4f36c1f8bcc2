"""The services that the shop calls. They are part of the test bench, so no revision under test replaces them."""
