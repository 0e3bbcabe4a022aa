"""The virtual arena: the twin behind emulated robots and a rendered camera, with the interface of a rig."""
