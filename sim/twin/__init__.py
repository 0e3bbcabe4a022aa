"""The arena in PyBullet.

It substitutes for real robots, so it shares no physics or sensing with the kernel.
"""
