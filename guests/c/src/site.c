#include "site.h"

#include "buffer.h"

uint32_t rdt__site(void) {
    rdt__place *place = rdt__current_place();
    if (place && !place->named) {
        BUFFER(name);
        rdt__print(&name, "%s:%d", place->file, place->line);
        wit_manual_name_site(&place->site, rdt__mended(&name));
        place->named = true;
    }
    return place ? place->site : 0;
}
