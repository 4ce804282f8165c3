"""The user's samples and labels, in the forms in which people keep them."""

RAW_SUFFIXES = (".bin", ".raw")
PICTURE_SUFFIXES = (
    *(".png", ".apng", ".jpg", ".jpeg", ".jpe", ".jfif", ".bmp", ".dib", ".gif", ".webp"),
    *(".tif", ".tiff", ".avif", ".jp2", ".tga", ".pbm", ".pgm", ".ppm", ".pnm"),
)
FORMS = (
    "Samples are .npy or .npz arrays, raw .bin files, "
    "or pictures (PNG, JPEG, BMP, GIF, WebP, TIFF and the like) and folders of them."
)
