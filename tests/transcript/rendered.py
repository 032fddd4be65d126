from kedi_actors.transcript import rendering


def render(entries, format="", context=""):
    return rendering.render(entries, format, context).messages
