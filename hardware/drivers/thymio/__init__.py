"""The Thymio II driver, its Aseba protocol and its bytecode generator."""
