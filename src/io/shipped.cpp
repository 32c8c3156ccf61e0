#include "io/shipped.h"

#include <dlfcn.h>

namespace flashcaps::io {

Path shipped_folder(const std::string& name) {
  Dl_info library{};
  dladdr(reinterpret_cast<void*>(&shipped_folder), &library);
  return Path(library.dli_fname).parent_path() / name;
}

}  // namespace flashcaps::io
