"""Playing a policy, to score it or to watch it.

`episodes` plays a policy under an evaluation protocol, stepping each pool through `playing`. It
gives the returns, which `scoring` pools over seeds. `videos` plays it with rendering on. Each
picture gets a caption from `pictures`, and goes to an MP4 or GIF file (`video_files`) or to the
screen (`window`). Those four modules need the `video` extra.
"""
