"""Collision detection and the two contact solvers.

`broad_phase` finds the bodies near each robot, and `contact_candidates` packs the close pairs of all lanes
into dense lists, so that a step costs in proportion to its contacts. `TeamTask.uses_impulse_solver` selects a
solver:

- `quasi_static` corrects the displacements of frictionless discs (`disc_pairs`) directly.
- `impulse_solver` solves for impulses, with friction and rotation. `narrow_phase` finds the
  `pair_contacts` and `static_contacts` finds its own, both from `manifolds`. `contact_constraints`,
  `static_constraints` and `floor_friction` are the constraints.

Both keep the bodies clear of `static_geometry`, and report to `push_credit` which robots push which tokens.
"""
