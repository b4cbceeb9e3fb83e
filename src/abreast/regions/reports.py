def of_fused(f):
    from abreast.regions.rewriting import rewritten

    out = [str(f.site.outcome()), str(f.site.failure)]
    if not f.site.outcome() or not f.site.outcome().device:
        r = rewritten(f.__wrapped__, False)
        for x in [r, *r.helpers]:
            out += [str(x.failure)] + [
                str(
                    (
                        o.device,
                        o.refusal
                        and (
                            o.refusal.line[1],
                            o.refusal.cause,
                            o.refusal.span and o.refusal.span.line,
                        ),
                    )
                )
                for s in x.sites
                if (o := s.outcome())
            ]
    return "\n".join(out)
