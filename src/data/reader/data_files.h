#pragma once

#include <span>

#include "data/catalog.h"
#include "data/checks/masks.h"
#include "data/reader/table.h"
#include "io/listing.h"

namespace flashcaps::data {

using Paths = std::vector<io::Path>;

// The files under a folder, which all guesses share. It lists, indexes and opens them only when asked, and only once.
// Every path that it takes or gives is from its root.
class DataFiles {
 public:
  DataFiles(io::Path root, const ReadOptions& options) : root_(std::move(root)), options_(options) {}

  const io::Path& root() const { return root_; }
  const std::vector<std::string>& images() const { return inventory().images; }
  const std::vector<std::string>& others() const { return inventory().others; }
  const Masks& masks();
  // `numbering` is as a Reading's.
  const Table& table(const std::string& name, const std::string& numbering = "");

  // What one row says of its image. Tables often give a bare name, with or without its extension or its leading zeros,
  // a path on another machine, or accents in another form than the file system's.
  struct Mention {
    std::string path;
    std::vector<std::string> clues;  // Other cells, such as the label, that may name its folder.
    std::vector<std::string> files;  // What find() gives: none if it is missing, and two if it could be either.
  };
  // No image that is `taken` is found by a mere part of its path.
  void find(const io::Path& table, std::optional<Role> split, std::vector<Mention>& mentions,
            const std::function<bool(const std::string&)>& taken);

 private:
  using Ending = std::pair<uint64_t, size_t>;  // The hash of an end of an image's path, and that image's position.

  const io::Inventory& inventory() const;
  std::span<const Ending> ending_in(const std::string& path);
  std::span<const Ending> candidates(const std::string& folder, const Mention& mention, bool have_moved);

  io::Path root_;
  const ReadOptions& options_;
  mutable std::optional<io::Inventory> inventory_;
  std::optional<Masks> masks_;
  std::map<std::pair<std::string, std::string>, Table> tables_;
  std::vector<Ending> endings_;  // Sorted.
};

// "train" for "data/train/1.jpg".
std::optional<Role> role_in_path(std::string_view path);

}  // namespace flashcaps::data
