"""What passes between a box and the user's own machine: pages, ports, images, files and an editor's messages."""
