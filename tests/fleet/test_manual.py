"""The commands of docs/fleet.md."""

from tests.fleet.deployment import Command
from tests.manual.pages import SHELL_PATH, examples
from tests.support import eventually, picture

ONE_MACHINE, FLEET = examples("docs/fleet.md", "sh")


def shell(deployment, script):
    script = f"cd {deployment.folder}\n" + script.replace("BUCKET", deployment.bucket.name)
    environment = deployment.environment | {"PATH": SHELL_PATH}
    return Command(["sh", "-ec", script], environment, deployment.folder)


def test_one_machine(solo):
    solo.add("a.jpg", picture())
    commands = shell(solo, ONE_MACHINE)
    assert commands.wait() == 0, commands.log
    assert solo.thumbnails() == {"a.jpg"}
    assert solo.thumbnail("a.jpg")["CacheControl"] == "max-age=86400"
    assert (solo.folder / "THUMBS/256x256/a.jpg.webp").exists()


def test_a_fleet(fleet, rabbitmq):
    example_url = "amqp://USER:PASSWORD@HOST/"
    assert example_url in FLEET
    fleet.add("a.jpg", picture())
    commands = shell(fleet, FLEET.replace(example_url, rabbitmq.url))
    try:
        eventually(lambda: fleet.thumbnails("512x512") == {"a.jpg"})
    finally:
        commands.crash()
