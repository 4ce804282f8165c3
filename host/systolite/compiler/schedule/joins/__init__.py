"""Passes that remove operations, by giving their work to those beside them.

===========  =====================================================================
``tables``   an operation looks its results up as it makes them
``splits``   a filter makes each slice of its channels as a tensor of its own
``aliases``  a tensor lies inside the one that it is copied from or to
``pixels``   copies of a few channels each become one operation in the buffer
``repeats``  copies that differ only in where they start become one
``costs``    the rough prices by which these decide
===========  =====================================================================
"""
