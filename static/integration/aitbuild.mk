# Builds a model from a Makefile, with make's own job slots:
#
#   $(eval $(call aitbuild_model,NAME,MANIFEST[,OPTIONS]))
#
# OPTIONS go to aitbuild. That defines NAME_PREFIX, NAME_HEADER, NAME_LIBRARY, NAME_CPPFLAGS and NAME_LDLIBS.
# aitbuild_static_model does the same for a static library.

AITBUILD ?= aitbuild
AITBUILD_DIR ?= build

# A + hands a recipe the job slots, but also runs it under -n, -q and -t.
aitbuild_only_asks := $(strip $(foreach flag,n q t,$(findstring $(flag),$(firstword -$(MAKEFLAGS)))))
aitbuild_slots := $(if $(aitbuild_only_asks),,+)

# Only aitbuild knows whether a model is up to date, so it runs every time. It leaves a file alone when its content
# stays the same, and make then relinks nothing. Under -n, -q and -t, a dry run answers.
define aitbuild_rules
aitbuild_goal := $$(.DEFAULT_GOAL)
$1_PREFIX := $(AITBUILD_DIR)/$1
$1_HEADER := $$($1_PREFIX)/include/$1.h
$1_LIBRARY := $$($1_PREFIX)/lib/lib$1.$(if $(filter static,$4),a,so)
$1_CPPFLAGS := -I$$($1_PREFIX)/include
$1_COMMAND := $(AITBUILD) $2 --set name=$1 --set options.link=$4 --build-dir $(AITBUILD_DIR) --prefix $$($1_PREFIX) $3

.PHONY: aitbuild-$1
aitbuild-$1: $2
	$(aitbuild_slots)$$($1_COMMAND)
$1_IS_FRESH := $$(if $(aitbuild_only_asks),$$(findstring nothing to do,$$(shell $$($1_COMMAND) --dry-run)))
$$($1_HEADER) $$($1_LIBRARY): $$(if $$($1_IS_FRESH),,aitbuild-$1) ;
.DEFAULT_GOAL := $$(aitbuild_goal)
endef

# The program finds the shared library where it was built. To ship it, link with an rpath of your own.
define aitbuild_model
$(call aitbuild_rules,$1,$2,$3,shared)
$1_LDLIBS = -L$$($1_PREFIX)/lib -l$1 -Xlinker -rpath -Xlinker '$$(subst ','\'',$$(abspath $$($1_PREFIX)))/lib'
endef

define aitbuild_static_model
$(call aitbuild_rules,$1,$2,$3,static)
$1_LDLIBS = $$($1_LIBRARY) $$(subst Libs.private:,,$$(shell grep Libs.private: $$($1_PREFIX)/lib/pkgconfig/$1.pc))
endef
