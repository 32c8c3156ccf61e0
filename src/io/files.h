#pragma once

#include <filesystem>
#include <string>
#include <string_view>
#include <vector>

#include "base/json.h"

namespace flashcaps::io {

using Path = std::filesystem::path;

// Throws an Error that says why `path` cannot be read as a file, if it cannot.
void require_file(const Path& path);

// A small UTF-8 file, without its byte-order mark. Files over 16 MiB are refused.
std::string read_text(const Path& path);

// A JSON object. Comments are allowed; a key given twice is not.
Json read_json_object(const Path& path);

// Replaces `path` with the pieces, or leaves it as it was: a crash or a full disk cannot leave half a file.
void write_atomically(const Path& path, const std::vector<std::string_view>& pieces);
void write_json(const Path& path, const Json& value);

// What write_atomically appends to a name while it writes.
inline constexpr std::string_view kPartialSuffix = ".partial";

// One CSV cell, quoted if need be, that a spreadsheet will not take for a formula.
std::string csv_text(const std::string& text);

// Throws unless this build can read `version` of the file's format.
void require_format_version(const Path& path, const Json& version, int newest);

}  // namespace flashcaps::io
