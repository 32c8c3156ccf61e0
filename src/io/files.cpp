#include "io/files.h"

#include <unistd.h>

#include <cerrno>
#include <cstdio>
#include <cstring>
#include <fstream>
#include <set>

#include "base/errors.h"

namespace flashcaps::io {

void require_file(const Path& path) {
  if (access(path.c_str(), R_OK) != 0) throw Error("cannot read {}: {}", path.string(), std::strerror(errno));
  if (!std::filesystem::is_regular_file(path)) throw Error("cannot read {}: it is not a regular file", path.string());
}

std::string read_text(const Path& path) {
  require_file(path);
  if (std::filesystem::file_size(path) > 16 << 20) throw Error("{} is too large: the limit is 16 MiB", path.string());
  std::ifstream file(path, std::ios::binary);
  const std::string text(std::istreambuf_iterator<char>(file), {});
  // to_text replaces what is not UTF-8, so only valid text survives the round trip.
  if (text.find('\0') != std::string::npos || Json::parse(to_text(text)) != text) {
    throw Error("{} is not UTF-8 text; save it as UTF-8", path.string());
  }
  return text.substr(text.starts_with("\xEF\xBB\xBF") ? 3 : 0);
}

Json read_json_object(const Path& path) {
  std::set<std::string> keys;
  const auto refuse_repeats = [&](int depth, Json::parse_event_t event, const Json& parsed) {
    if (depth > 16) throw Error("{} is nested too deeply", path.string());
    if (depth == 1 && event == Json::parse_event_t::key && !keys.insert(parsed).second) {
      throw Error("{} gives {} twice", path.string(), parsed.dump());
    }
    return true;
  };
  try {
    Json value = Json::parse(read_text(path), refuse_repeats, true, true);
    if (!value.is_object()) throw Error("{} must hold a JSON object, not a JSON {}", path.string(), value.type_name());
    return value;
  } catch (const Json::exception& error) {
    const std::string_view message = error.what();
    throw Error("{} is not valid JSON: {}", path.string(), message.substr(message.find("] ") + 2));
  }
}

void write_atomically(const Path& path, const std::vector<std::string_view>& pieces) {
  const Path partial = Path(path).concat(kPartialSuffix);
  std::FILE* file = std::fopen(partial.c_str(), "wb");
  int failure = file == nullptr ? errno : 0;
  const auto check = [&](bool succeeded) {
    if (!succeeded && failure == 0) failure = errno;
  };
  if (file != nullptr) {
    for (const std::string_view piece : pieces) check(std::fwrite(piece.data(), 1, piece.size(), file) == piece.size());
    check(std::fflush(file) == 0 && fsync(fileno(file)) == 0);
    check(std::fclose(file) == 0);
  }
  if (failure == 0) check(std::rename(partial.c_str(), path.c_str()) == 0);
  if (failure == 0) return;
  std::remove(partial.c_str());
  throw Error("cannot write {}: {}", path.string(), std::strerror(failure));
}

void write_json(const Path& path, const Json& value) { write_atomically(path, {to_text(value, 2), "\n"}); }

std::string csv_text(const std::string& text) {
  const bool looks_like_formula = text.find_first_of("=+-@\t\r") == 0;
  std::string cell = looks_like_formula ? "'" : "";
  for (const char letter : text) cell.append(letter == '"' ? 2 : 1, letter);
  return cell.find_first_of(",;\"\t\r\n") == std::string::npos ? cell : '"' + cell + '"';
}

void require_format_version(const Path& path, const Json& version, int newest) {
  if (!version.is_number_integer() || version < 1) throw Error("{} has no valid format version", path.string());
  if (version > newest) {
    throw Error("{} has format version {}, newer than the {} that this flashcaps reads; upgrade flashcaps",
                path.string(), version.dump(), newest);
  }
}

}  // namespace flashcaps::io
