#pragma once

#include <functional>
#include <unordered_map>

#include "data/hints.h"
#include "io/files.h"

namespace flashcaps::data {

// Finds the files that a table names. Tables often give a bare name, with or without its extension, a path on another
// machine, or accents in another form than the file system's.
class ImageFinder {
 public:
  // `list` gives the images under `root`, and is called only if a path does not exist as it stands.
  ImageFinder(io::Path root, std::function<std::vector<std::string>()> list)
      : root_(std::move(root)), list_(std::move(list)) {}

  // Each path of a table, whose own path is from the root, as one from the root too; empty if there is no such file.
  // No image that is `taken` is found by a mere part of its path. Throws if one could be either of two files.
  std::vector<std::string> find(const io::Path& table, std::optional<Role> role, const std::vector<std::string>& paths,
                                const std::function<bool(const std::string&)>& taken);

 private:
  const std::vector<size_t>& ending_in(const std::string& path);

  io::Path root_;
  std::function<std::vector<std::string>()> list_;
  std::vector<std::string> images_;
  std::unordered_map<std::string, std::vector<size_t>> by_ending_;
};

// "train" for "train/1.jpg".
std::optional<Role> role_of_folder(std::string_view path);

}  // namespace flashcaps::data
