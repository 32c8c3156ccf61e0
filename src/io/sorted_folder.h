#pragma once

#include <map>
#include <set>

#include "io/files.h"

namespace flashcaps::io {

// A folder that files are copied into, each once. Nothing in it is ever replaced, and the sources are only read.
// It is locked against other processes for as long as this object lives.
class SortedFolder {
 public:
  explicit SortedFolder(Path root);
  ~SortedFolder();
  SortedFolder(const SortedFolder&) = delete;
  SortedFolder& operator=(const SortedFolder&) = delete;

  // For each name, a folder's name that any file system takes, and that no other has, whatever the case.
  static std::vector<std::string> safe_names(const std::vector<std::string>& names);

  // Copies the file into that subfolder, under a name that is free. Returns false instead if a copy was there before,
  // which no other file has claimed. With `anywhere` that may lie in any subfolder, since the user may have moved it.
  bool add(const Path& file, const std::string& subfolder, bool anywhere);

 private:
  Path root_;
  int lock_ = -1;
  // The files that were there, by their size and their name without any number that we gave it.
  std::multimap<std::pair<uintmax_t, std::string>, Path> unclaimed_;
  std::map<Path, int64_t> next_numbers_;
};

}  // namespace flashcaps::io
