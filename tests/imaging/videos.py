"""Small videos, coded by FFmpeg."""

import io

import av


def video(images, container="mp4", codec="libx264", *, muxing=None, **settings):
    """`settings` are the keywords of `picture_track`, and attributes of the encoder."""
    file = io.BytesIO()
    with av.open(file, "w", container, container_options=muxing) as output:
        write_frames(output, picture_track(output, images[0], codec, **settings), images)
    return file.getvalue()


def picture_track(
    output, image, codec, *, key_every=10, turn=None, aspect=1, options=(), **settings
):
    own = {
        "libx264": {"preset": "ultrafast", "crf": "12", "sc_threshold": "0"},
        "libx265": {"preset": "ultrafast", "crf": "12", "x265-params": "log-level=none"},
        "libvpx-vp9": {"deadline": "realtime"},
    }
    stream = output.add_stream(codec, 25, own.get(codec, {}) | dict(options))
    usual = {"pix_fmt": "yuv420p", "gop_size": key_every, "bit_rate": 2_000_000, "thread_count": 1}
    shape = {"width": image.width, "height": image.height, "sample_aspect_ratio": aspect}
    for name, value in (usual | shape | settings).items():
        setattr(stream.codec_context, name, value)
    if turn:
        stream.set_display_rotation(*turn)
    return stream


def write_frames(output, stream, images, first=0):
    codec = stream.codec_context
    matrix = {1: "ITU709", 9: "BT2020"}.get(codec.colorspace, "ITU601")
    for number, image in enumerate(images, first):
        frame = av.VideoFrame.from_image(image).reformat(
            format=codec.pix_fmt, dst_colorspace=matrix, dst_color_range=codec.color_range or 1
        )
        frame.pts = number
        output.mux(stream.encode(frame))
    output.mux(stream.encode(None))


def write_silence(output, stream, seconds=1):
    rate = stream.codec_context.sample_rate
    silence = av.AudioFrame("s16", "mono", rate * seconds)
    silence.planes[0].update(bytes(silence.planes[0].buffer_size))
    silence.sample_rate, silence.pts = rate, 0
    output.mux([*stream.encode(silence), *stream.encode(None)])


def with_sound(*, cover=None, images=()):
    file = io.BytesIO()
    with av.open(file, "w", "mp4") as output:
        sound, tracks = output.add_stream("aac", 8000, layout="mono"), []
        if cover:
            tracks.append((picture_track(output, cover, "png", pix_fmt="rgb24"), [cover]))
            tracks[0][0].disposition = av.stream.Disposition.attached_pic
        if images:
            tracks.append((picture_track(output, images[0], "libx264"), images))
        write_silence(output, sound)
        for track in tracks:
            write_frames(output, *track)
    return file.getvalue()


def repeated(source, container, times, muxing=None):
    """A long video, without the work of coding it."""
    file = io.BytesIO()
    with (
        av.open(io.BytesIO(source)) as short,
        av.open(file, "w", container, container_options=muxing) as output,
    ):
        stream = output.add_stream_from_template(short.streams.video[0])
        packets = [(bytes(p), p.is_keyframe) for p in short.demux(video=0) if p.size]
        for number, (data, is_keyframe) in enumerate(packets * times):
            packet = av.Packet(data)
            packet.stream, packet.is_keyframe = stream, is_keyframe
            packet.time_base, packet.duration = av.AVRational(1, 25), 1
            packet.pts = packet.dts = number
            output.mux(packet)
    return file.getvalue()


def write_padded(file, image, size):
    """An MP4 with `size` bytes between its frames and its index. On a disk, they are a hole."""
    data = video([image] * 12)
    index = data.rindex(b"moov") - 4
    file.write(data[:index] + b"\0\0\0\1free" + size.to_bytes(8))
    file.seek(index + size)
    file.write(data[index:])
    return file
