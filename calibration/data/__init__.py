"""The measurements that fits use, and their file formats."""
