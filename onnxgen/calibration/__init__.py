"""Uses the samples of --calibrate: for statistics, and to keep to an accuracy budget.

The stage `choose_precision` asks for both. `trials` finishes a clone of the graph in the middle of
its compilation, so that it can run. `samples` says what runs it, and which samples are held out.
`search` finds the layers that must stay in float, and `calibrator` ties these together.
"""
