// Lists folders as their owners see them: in sorted order, through links, without what systems leave in them.
#pragma once

#include <optional>

#include "io/files.h"

namespace flashcaps::io {

struct Listing {
  std::vector<Path> files;
  std::vector<Path> folders;
};
Listing list_folder(const Path& folder);

// In lower case, with its dot, and without a last suffix for compression: ".csv" for "Train.CSV.gz".
std::string extension_of(const Path& path);

bool has_image_extension(std::string_view name);
bool is_sound_file(std::string_view name);
// Of an image or a sound, as a table may list them.
inline bool names_a_sample(std::string_view name) { return has_image_extension(name) || is_sound_file(name); }
// What a file of data is that we do not read, and the shortest way to convert it; nothing for other files.
std::optional<std::string> conversion_advice(std::string_view name);
// Of a format that we cannot decode. Such files count as images, so that they are reported and not passed over.
bool has_unread_extension(std::string_view name);

// The files at any depth under a folder, relative to it.
struct Inventory {
  Path root;
  std::vector<std::string> images;  // Or its .npy or .wav files, if there are more of those.
  std::vector<std::string> others;  // With the .npy files either way.
};
Inventory take_inventory(const Path& folder);
inline std::vector<std::string> list_images(const Path& folder) { return take_inventory(folder).images; }

}  // namespace flashcaps::io
