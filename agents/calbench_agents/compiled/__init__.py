"""The compiled twin of the partners and the paper's baselines, which the vector environment plays as teammates.

`table.py` gives each teammate a row of parameters, and `play.py` plays a turn from such a row. The code reads only what
the seat's view holds. The Python policies define the behaviour, and lockstep tests check that this package agrees.
"""
