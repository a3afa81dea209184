"""Tell rounding from a wrong answer, by comparing two graphs region by region.

No tolerance for a whole model can: later layers may turn a last bit into several percent. But
between two values that both graphs compute lie only a few nodes, and on the same inputs those
must agree closely.

The graph under test is the one that ORT saves once it has optimized the model. To make an inner
value an output any earlier could stop the very fusion in question.
"""
