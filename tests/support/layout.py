"""Whether a Textual app has finished laying out what it knows.

One change takes several turns of the event loop: a widget grows, the screen is laid out again, and
only then do its neighbours hear of their new sizes and redraw. In between they show cropped lines.
"""


def settled(app):
    if app._exit:
        return True
    screens = [*app._background_screens, app.screen]
    widgets = [widget for screen in screens for widget in screen.walk_children(with_self=True)]
    due = [one for one in widgets if one._layout_required or one._scroll_required]
    due += [screen for screen in screens if screen._callbacks]
    for widget in due:
        widget.check_idle()  # what fell due during a batch of updates waits for the next message
    return not (
        due
        or app._resize_timer
        or any(not widget.is_mounted for widget in widgets)
        or any(node.message_queue_size or node._next_callbacks for node in (app, *widgets))
    )
