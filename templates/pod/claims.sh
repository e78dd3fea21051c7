# Arguments: the image, and each service that has data.
for claim in /claims/*; do
    [ -w "$claim" ] || {
        echo "uid 1000 cannot write the ${claim##*/} claim. Use a storage class that applies fsGroup, or chown the volume." >&2
        exit 1
    }
done
# A claim's top folder is root's, so /workspace is a folder in it. Files that are at the top move there.
cd /claims/workspace
if [ ! -d .pibox-workspace ]; then
    mkdir -p .pibox-moving
    find . -mindepth 1 -maxdepth 1 ! -name .pibox-moving ! -name lost+found -exec mv -t .pibox-moving {} +
    mv .pibox-moving .pibox-workspace
fi
# on_create runs once for each image.
mkdir -p .pibox-created
[ "$(cat .pibox-image 2>/dev/null)" = "$1" ] || rm -f .pibox-created/*
echo "$1" >.pibox-image || true
shift
[ ! -d /claims/data ] || for service; do mkdir -p "/claims/data/$service"; done
