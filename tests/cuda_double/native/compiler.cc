// NVRTC. The kernels are already part of the double, so it checks that it is given the same ones.
#include <cstdio>
#include <cstring>
#include <string_view>

#include "driver.h"

namespace imitation {
namespace {

constexpr char kModuleSource[] = "cuda/device/module.cu";

using Texts = std::map<std::string, std::string>;

struct Program {
  std::string image;  // empty until it is compiled
};

Texts& built_from = *new Texts;
Objects<Program>& programs = *new Objects<Program>("program");

template <class Body>
int EnterCompiler(const char* function, Body body) {
  constexpr int kInvalidInput = 3;
  return Enter(function, kInvalidInput, body);
}

// What follows `prefix` in the one option that starts with it.
std::string OptionValue(std::string_view prefix, int count, const char* const* options) {
  std::string value;
  int matches = 0;
  for (int i = 0; i < count; ++i) {
    if (!std::string_view(options[i]).starts_with(prefix)) continue;
    value = options[i] + prefix.size();
    ++matches;
  }
  Require(matches == 1, "exactly one option must start with ", prefix);
  return value;
}

const std::string& ImageOf(void* program) {
  const std::string& image = programs.Find(program).image;
  Require(!image.empty(), "the program has not been compiled");
  return image;
}

}  // namespace

EXPORT void double_add_source(const char* name, const char* text) { built_from[name] = text; }

EXPORT int nvrtcVersion(int* major, int* minor) {
  return EnterCompiler(__func__, [&] {
    *major = 13;
    *minor = 0;
    return 0;
  });
}

EXPORT int nvrtcCreateProgram(void** program, const char* source, const char* /*name*/, int headers,
                              const char* const* header_texts, const char* const* header_names) {
  return EnterCompiler(__func__, [&] {
    Texts texts = {{kModuleSource, source}};
    for (int i = 0; i < headers; ++i) {
      Require(texts.emplace(header_names[i], header_texts[i]).second, header_names[i],
              " is given twice");
    }
    for (const auto& [name, text] : texts) {
      Require(built_from.contains(name) && built_from.at(name) == text, name,
              " differs from the file under csrc/. Is the extension out of date?");
    }
    for (const auto& [name, text] : built_from) Require(texts.contains(name), name, " is missing");
    *program = programs.Add(std::make_unique<Program>());
    Count("live programs");
    return 0;
  });
}

EXPORT int nvrtcCompileProgram(void* program, int count, const char* const* options) {
  return EnterCompiler(__func__, [&] {
    const std::string architecture = OptionValue("--gpu-architecture=sm_", count, options);
    const std::string real = OptionValue("-DJAXMG_REAL=", count, options);
    const std::string is_complex = OptionValue("-DJAXMG_COMPLEX=", count, options);
    const std::string tensor_cores = OptionValue("-DJAXMG_TENSOR_CORES=", count, options);
    Require(real == "float" || real == "double", "JAXMG_REAL is ", real);
    Require(is_complex == "0" || is_complex == "1", "JAXMG_COMPLEX is ", is_complex);
    const int number = std::atoi(architecture.c_str());
    Require(std::to_string(number) == architecture, "there is no sm_", architecture);
    Require(tensor_cores == "0" || (real == "double" && number >= 80),
            "there are no such tensor cores");
    char image[96];
    std::snprintf(image, sizeof image, kImageFormat,
                  "SDCZ"[2 * (is_complex == "1") + (real == "double")], number,
                  tensor_cores == "1");
    programs.Find(program).image.assign(image, std::strlen(image) + 1);
    return 0;
  });
}

EXPORT int nvrtcGetProgramLogSize(void* program, size_t* bytes) {
  return EnterCompiler(__func__, [&] {
    programs.Find(program);
    *bytes = 1;
    return 0;
  });
}

EXPORT int nvrtcGetProgramLog(void* program, char* log) {
  return EnterCompiler(__func__, [&] {
    programs.Find(program);
    *log = '\0';
    return 0;
  });
}

EXPORT int nvrtcGetCUBINSize(void* program, size_t* bytes) {
  return EnterCompiler(__func__, [&] {
    *bytes = ImageOf(program).size();
    return 0;
  });
}

EXPORT int nvrtcGetCUBIN(void* program, char* image) {
  return EnterCompiler(__func__, [&] {
    ImageOf(program).copy(image, std::string::npos);
    return 0;
  });
}

EXPORT int nvrtcDestroyProgram(void** program) {
  return EnterCompiler(__func__, [&] {
    programs.Remove(*program);
    *program = nullptr;
    Count("live programs", -1);
    return 0;
  });
}

}  // namespace imitation
