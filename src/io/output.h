// The one rule for files that the user names as outputs: they replace only an earlier output of their own kind.
#pragma once

#include <functional>

#include "io/files.h"

namespace flashcaps::io {

struct OutputKind {
  const char* name;                        // "a report"
  std::function<bool(const Path&)> wrote;  // Whether this regular file is one. It may throw an Error for "no".
};

// Throws unless a file of this kind may be written there, and can be. It changes nothing.
void require_replaceable(const Path& path, const OutputKind& kind);

// A file that is checked when this is made, so that a slip does not waste the work, and again when it is written.
class Output {
 public:
  Output(Path path, OutputKind kind);

  const Path& path() const { return path_; }
  // Makes the folder if need be. The file appears whole or not at all.
  void write(const std::vector<std::string_view>& pieces) const;
  // The same, for contents too large to hold.
  void stream(const std::function<void(OutputFile&)>& fill) const;
  void write_json(const Json& value) const { write({to_text(value, 2), "\n"}); }

 private:
  Path path_;
  OutputKind kind_;
};

// Throws a UsageError that names `flag` unless the path ends so. Returns the path.
Path with_extension(const Path& path, const char* flag, const char* extension);

}  // namespace flashcaps::io
