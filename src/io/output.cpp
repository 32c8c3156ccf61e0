#include "io/output.h"

namespace flashcaps::io {
namespace {

namespace fs = std::filesystem;

bool may_replace(const Path& path, const OutputKind& kind) {
  try {
    // An empty file, as mktemp makes, has nothing to lose.
    return fs::is_regular_file(path) && (fs::is_empty(path) || kind.wrote(path));
  } catch (const Error&) {
    return false;
  }
}

}  // namespace

void require_replaceable(const Path& path, const OutputKind& kind) {
  if (fs::is_directory(path) || !path.has_filename()) throw Error("{:?} is a folder", path.string());
  if (fs::exists(fs::symlink_status(path)) && !may_replace(path, kind)) {
    throw Error("{} exists and is not {}, so it is not replaced; move it away, or choose another name", path.string(),
                kind.name);
  }
  // Only an attempt tells whether the file, or the first of its missing folders, can be made.
  Path first_new = path;
  while (!fs::exists(folder_of(first_new))) first_new = folder_of(first_new);
  const AtomicFile attempt(first_new);
}

Output::Output(Path path, OutputKind kind) : path_(std::move(path)), kind_(std::move(kind)) {
  require_replaceable(path_, kind_);
}

void Output::write(const std::vector<std::string_view>& pieces) const {
  stream([&](OutputFile& file) {
    for (const std::string_view piece : pieces) file.write(piece);
  });
}

void Output::stream(const std::function<void(OutputFile&)>& fill) const {
  require_replaceable(path_, kind_);
  make_folder(folder_of(path_));
  AtomicFile file(path_);
  fill(file);
  file.commit();
}

Path with_extension(const Path& path, const char* flag, const char* extension) {
  if (path.extension() != extension) throw UsageError("{} must end in {}", flag, extension);
  return path;
}

}  // namespace flashcaps::io
