from boundlm.core.certificate.rules import also_in as also_in
