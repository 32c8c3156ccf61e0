#include "io/hub.h"

#include <glib.h>

#include <regex>

#include "base/errors.h"
#include "base/machine.h"
#include "base/text.h"
#include "io/cache.h"
#include "io/digest.h"
#include "io/download.h"
#include "io/safetensors_format.h"

namespace flashcaps::io {
namespace {

namespace fs = std::filesystem;

// As huggingface_hub does, this expands a leading ~, which a .env file leaves as it is.
Path path_from(const char* variable, const Path& otherwise) {
  const std::string value = environment(variable).value_or(otherwise);
  return value.starts_with("~/") ? g_get_home_dir() + value.substr(1) : value;
}

bool is_on(const char* variable) {
  const std::string value = lower_case(environment(variable).value_or(""));
  return value == "1" || value == "on" || value == "yes" || value == "true";
}

Path hub_home() { return path_from("HF_HOME", Path(g_get_user_cache_dir()) / "huggingface"); }

std::string token() {
  if (is_on("HF_HUB_DISABLE_IMPLICIT_TOKEN")) return "";
  if (const auto given = environment("HF_TOKEN")) return trimmed(*given);
  const Path file = path_from("HF_TOKEN_PATH", hub_home() / "token");
  return fs::is_regular_file(file) ? trimmed(read_text(file)) : "";
}

bool is_whole(const Path& file, const std::string& name) {
  try {
    if (name.ends_with(".json")) return read_json_object(file).is_object();
    parse_safetensors(map_file(file), file.string());
    return true;
  } catch (const Error&) {
    return false;
  }
}

// The header's value if it is so many hexadecimal digits. Nothing else from a server may become part of a path.
std::optional<std::string> hex_header(const Headers& headers, const std::string& name, int digits) {
  std::smatch match;
  const std::regex pattern(fmt::format(R"re((?:W/)?"?([0-9a-f]{{{}}})"?)re", digits));
  if (!headers.contains(name) || !std::regex_match(headers.at(name), match, pattern)) return std::nullopt;
  return match[1];
}

std::string sha256(const Path& file) {
  Digest sum("SHA256");
  sum.add(map_file(file).view);
  return sum.finish();
}

// One repository's part of the cache: blobs/SHA256, a link to it at snapshots/COMMIT/FILE, and COMMIT in refs/main.
class CachedRepository {
 public:
  explicit CachedRepository(const std::string& repository) {
    if (repository.size() > 200 || !std::regex_match(repository, std::regex(R"(\w[\w.-]*/\w[\w.-]*)")))
      throw UsageError("expected hf-hub:OWNER/NAME, such as hf-hub:facebook/dinov2-small, got 'hf-hub:{}'", repository);
    folder_ = path_from("HF_HUB_CACHE", path_from("HUGGINGFACE_HUB_CACHE", hub_home() / "hub")) /
              ("models--" + std::regex_replace(repository, std::regex("/"), "--"));
  }

  const Path& folder() const { return folder_; }
  std::optional<std::string> commit() const {
    if (!fs::is_regular_file(folder_ / "refs/main")) return std::nullopt;
    return trimmed(read_text(folder_ / "refs/main"));
  }

  std::optional<Path> find(const std::string& name) const {
    const Path file = folder_ / "snapshots" / commit().value_or("") / name;
    return is_whole(file, name) ? std::optional(file) : std::nullopt;
  }

  // The reference goes last, so that an interruption leaves nothing that find() would return.
  Path add(const Path& file, const std::string& name, const std::string& checksum, const std::string& commit) const {
    Path link = folder_ / "snapshots" / commit / name;
    for (const Path& part : {folder_ / "blobs", folder_ / "refs", link.parent_path()}) make_folder(part);
    fs::rename(file, folder_ / "blobs" / checksum);
    fs::remove(link);
    fs::create_symlink("../../blobs/" + checksum, link);
    write_atomically(folder_ / "refs/main", {commit});
    return link;
  }

 private:
  Path folder_;
};

}  // namespace

std::optional<Path> cached_hub_file(const std::string& repository, const std::string& name) {
  return CachedRepository(repository).find(name);
}

Path hub_file(const std::string& repository, const std::string& name) {
  const CachedRepository cached(repository);
  if (const auto file = cached.find(name)) return *file;

  const Path root = cached.folder().parent_path();
  const std::string advice =
      fmt::format("give a folder with a copy of its {} and config.json as --weights", kHubWeights);
  if (is_on("HF_HUB_OFFLINE")) {
    throw SystemError(0, "{} is not in {}, and HF_HUB_OFFLINE forbids a download; unset it, or {}", repository,
                      root.string(), advice);
  }
  const Path work = root / ".locks" / cached.folder().filename();
  try {
    make_folder(work);
  } catch (const Error& error) {
    throw SystemError(0, "{}; set HF_HOME to a folder for the cache", error.what());
  }
  const CacheLock lock(work / name);
  if (const auto file = cached.find(name)) return *file;

  std::string endpoint = environment("HF_ENDPOINT").value_or("https://huggingface.co");
  if (endpoint.ends_with('/')) endpoint.pop_back();
  Request request{fmt::format("{}/{}/resolve/main/{}", endpoint, repository, name),
                  "Check the name and the network, or " + advice, token()};
  request.access_advice = "A token in HF_TOKEN opens private and gated models, and raises the limit on requests. ";
  const long patience = std::strtol(environment("HF_HUB_DOWNLOAD_TIMEOUT").value_or("").c_str(), nullptr, 10);
  if (patience > 0) request.stall_seconds = patience;
  const Path partial = (work / name).concat(kPartialSuffix);
  Path file;
  download(request, partial, [&](Headers headers) -> std::optional<std::string> {
    if (!is_whole(partial, name))
      return fmt::format("what came is not a whole {} file", name.ends_with(".json") ? "JSON" : "safetensors");
    const std::string checksum = sha256(partial);
    // Some mirrors describe a file only when asked as huggingface_hub asks.
    if (!headers.contains("x-repo-commit")) headers = ask_headers(request);
    // The hub's redirect carries the SHA-256. A mirror that does not redirect gives it as the ETag, or not at all.
    const auto expected = hex_header(headers, headers.contains("x-linked-etag") ? "x-linked-etag" : "etag", 64);
    if (expected && *expected != checksum) return "its checksum is wrong";
    file =
        cached.add(partial, name, checksum,
                   hex_header(headers, "x-repo-commit", 40).value_or(cached.commit().value_or(checksum.substr(0, 40))));
    return std::nullopt;
  });
  return file;
}

}  // namespace flashcaps::io
